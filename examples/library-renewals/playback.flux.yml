fluxVersion: "0.5.5"
kind: Playback
id: last-year-of-loans
name: Replay of last year's loans
metadata:
  owner:
    team: circulation
spec:
  worldRef: town-library
  sourceStream: file://data/loans.csv
  personaMapping:
    - behaviorPattern: "loans_per_month >= 2"
      mapToPersona: commuting-reader
  # A scorecard makes the bundle's profile "enterprise".
  scorecard:
    backtestWindow: P12M
    grade: A
    credibility: 0.86
