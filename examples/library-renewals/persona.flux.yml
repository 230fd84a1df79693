fluxVersion: "0.5.5"
kind: Persona
id: commuting-reader
name: Reader who borrows for the train
metadata:
  owner:
    team: circulation
spec:
  demographics: {cardType: adult, homeBranch: central-branch}
  traits:
    readsEmail: 0.8
    loansPerMonth: {dist: normal, mean: 3, stddev: 1.5, min: 0, max: 12}
