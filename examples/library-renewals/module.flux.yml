# After a change here, run: fluxseal lock .
fluxVersion: "0.5.5"
kind: Module
id: loan-reminders
name: Loan reminders
version: 1.2.0
metadata:
  owner:
    team: circulation
spec:
  resources: [loan-due-soon, due-this-week, offer-renewal, reminder-email, renewal-reminders]
