fluxVersion: "0.5.5"
kind: World
id: town-library
name: Borrowers of a town library
metadata:
  owner:
    team: circulation
spec:
  seed: 1850
  vertical: public-library
  population:
    size: 12000
    lifecycleMix: {occasional: 0.5, regular: 0.375, lapsed: 0.125}
    markets: [central-branch, harbour-branch, mobile-van]
