fluxVersion: "0.5.5"
kind: Simulation
id: spring-term
name: A spring term of reminders
metadata:
  owner:
    team: circulation
spec:
  worldRef: town-library
  fidelity: deterministic
  seed: 7
  timeBounds:
    start: "2027-03-01T00:00:00Z"
    end: "2027-06-01T00:00:00Z"
  personaRefs: [commuting-reader]
  signalRefs: [loan-due-soon]
  campaignRefs: [renewal-reminders]
  moduleRefs: [loan-reminders@^1.2]
  emits:
    - productRef: library.renewals
      exposeId: weekly_renewals
      fluidVersion: "0.7.6"
      minCredibility: 0.8
      provenance:
        contractDigest: sha256:c29c549d9ca5096359d9b565982388b015eae70bce21d0ce726c6996d2cc924c
