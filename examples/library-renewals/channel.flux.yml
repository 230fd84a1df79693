fluxVersion: "0.5.5"
kind: Channel
id: reminder-email
name: Reminder by email
metadata:
  owner:
    team: circulation
spec:
  type: email
  rateLimitPerSecond: 5
