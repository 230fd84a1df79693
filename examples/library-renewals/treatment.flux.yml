fluxVersion: "0.5.5"
kind: Treatment
id: offer-renewal
name: Offer to renew the loan
metadata:
  owner:
    team: circulation
spec:
  actionType: send_renewal_link
  payloadTemplate:
    subject: "{title} is due back on {due_date}"
    extensionDays: 21
