package predicate

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// A Profile is the FLUX conformance level that a bundle's documents support.
type Profile string

const (
	// Core means that the validator is green.
	Core Profile = "core"
	// Enterprise means that a Playback also states a scorecard, whatever its grade.
	Enterprise Profile = "enterprise"
)

// AtLeast reports whether p meets the minimum. An unknown profile neither meets nor is met.
func (p Profile) AtLeast(minimum Profile) bool {
	return (p == Core || p == Enterprise) && (minimum == Core || minimum == p)
}

// Green is the only validator status that a bundle can carry.
const Green = "green"

// An Attestation is what validating a bundle's documents established.
type Attestation struct {
	Profile Profile `json:"profile"`
	// Scorecards are sorted by Playback id.
	Scorecards []Scorecard `json:"scorecards,omitempty"`
	// Seam is in the order in which the documents load.
	Seam      []Seam    `json:"seam,omitempty"`
	Validator Validator `json:"validator"`
}

// A Validator is the outcome of validation.
type Validator struct {
	// Documents counts FLUX documents, and not FLUID contracts.
	Documents Count  `json:"documents"`
	Status    string `json:"status"`
}

// A Scorecard is a Playback's own statement of how far its twin can be trusted.
type Scorecard struct {
	Credibility Credibility `json:"credibility"`
	Grade       string      `json:"grade"`
	PlaybackID  string      `json:"playbackId"`
}

// A Seam is one data product that a Simulation emits.
type Seam struct {
	ContractDigest Digest `json:"contractDigest,omitzero"`
	ExposeID       string `json:"exposeId"`
	FluidVersion   string `json:"fluidVersion"`
	ProductRef     string `json:"productRef"`
	SimulationID   string `json:"simulationId"`
}

// A Count is a whole number. JSON may spell it 20, 20.0 or 2e1.
type Count int

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (c *Count) UnmarshalJSON(data []byte) error {
	n, err := strconv.ParseFloat(string(data), 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > math.MaxInt32 {
		return errors.New("want a whole number")
	}
	*c = Count(n)
	return nil
}

// Credibility is a number from 0 to 1. A manifest spells 1 and 1.0 as the document did.
type Credibility struct {
	Value float64
	// Integer is set when the document wrote 0 or 1 with no fraction.
	Integer bool
}

// MarshalJSON spells the number as the FLUX reference toolchain does: 1, 1.0, 0.78 or 1e-05.
func (c Credibility) MarshalJSON() ([]byte, error) {
	spelled := strconv.FormatFloat(c.Value, 'g', -1, 64)
	if !c.Integer && !strings.ContainsAny(spelled, ".e") {
		spelled += ".0"
	}
	return []byte(spelled), nil
}

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (c *Credibility) UnmarshalJSON(data []byte) (err error) {
	c.Value, err = strconv.ParseFloat(string(data), 64)
	c.Integer = !strings.ContainsAny(string(data), ".eE")
	return err
}
