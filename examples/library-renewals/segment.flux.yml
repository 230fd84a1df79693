fluxVersion: "0.5.5"
kind: Segment
id: due-this-week
name: Borrowers with a loan due within three days
metadata:
  owner:
    team: circulation
spec:
  query: "days_until_due <= 3 && renewals_left > 0"
