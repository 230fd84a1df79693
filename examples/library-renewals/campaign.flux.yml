fluxVersion: "0.5.5"
kind: Campaign
id: renewal-reminders
name: Remind borrowers before a loan falls due
metadata:
  owner:
    team: circulation
spec:
  segmentRef: due-this-week
  treatmentRef: offer-renewal
  channelRef: reminder-email
  consentRef: borrower-consent
