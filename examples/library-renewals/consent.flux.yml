fluxVersion: "0.5.5"
kind: ConsentProfile
id: borrower-consent
name: What borrowers agreed to when they joined
metadata:
  owner:
    team: circulation
spec:
  requiresExplicitOptIn: true
  # The contract that the Simulation emits must stay within these.
  allowedUseCases: [analysis, summarization]
  deniedUseCases: [training, fine_tuning]
