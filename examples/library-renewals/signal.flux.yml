fluxVersion: "0.5.5"
kind: Signal
id: loan-due-soon
name: A loan is nearly due
metadata:
  owner:
    team: circulation
spec:
  source: urn:example:library:circulation-desk
  type: org.example.library.loan.due-soon
