fluidVersion: "0.7.6"
kind: DataProduct
id: library.renewals
name: Renewals after a reminder
metadata:
  owner:
    team: circulation
    email: circulation@library.example
exposes:
  - exposeId: weekly_renewals
    kind: file
    contract:
      schema:
        - {name: week, type: DATE, required: true}
        - {name: branch, type: VARCHAR(40), required: true}
        - {name: reminders_sent, type: INT}
        - {name: loans_renewed, type: INT}
    policy:
      agentPolicy:
        allowedUseCases: [analysis]
    binding:
      platform: local
      format: csv
      location:
        path: reports/weekly-renewals.csv
