package program

import (
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/reason"
)

// A Time is an instant in milliseconds since 1970, UTC. Compare two with < and ==.
// Its text is the normal form, YYYY-MM-DDTHH:MM:SS.mmmZ.
type Time int64

const (
	normalLayout = "2006-01-02T15:04:05.000Z"
	secondsShape = "0000-00-00T00:00:00"

	// The years 0000 and 9999 bound what the normal form can spell.
	minTime Time = -62167219200000
	maxTime Time = 253402300799999
)

// TimeOf cuts an instant to the millisecond.
func TimeOf(t time.Time) Time { return Time(t.UnixMilli()) }

// Std returns t as the standard library's type, in UTC.
func (t Time) Std() time.Time { return time.UnixMilli(int64(t)).UTC() }

// Add returns t moved by the whole milliseconds of d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Milliseconds()) }

func (t Time) String() string { return t.Std().Format(normalLayout) }

// AppendText implements [encoding.TextAppender].
func (t Time) AppendText(b []byte) ([]byte, error) {
	if t < minTime || t > maxTime {
		return b, reason.Refuse(InstantInvalid, "%s is outside the years 0000 to 9999", t)
	}
	// RFC 3339 has a fast path in the standard library, and reports hold millions of times.
	std := t.Std()
	b = std.AppendFormat(b, time.RFC3339)
	ms := std.Nanosecond() / 1e6
	return append(b[:len(b)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z'), nil
}

// MarshalText implements [encoding.TextMarshaler].
func (t Time) MarshalText() ([]byte, error) { return t.AppendText(nil) }

// UnmarshalText is [ParseAdmissionTime], the widest of the three grammars.
func (t *Time) UnmarshalText(text []byte) (err error) {
	*t, err = ParseAdmissionTime(string(text))
	return err
}

// ParseAdmissionTime reads YYYY-MM-DDTHH:MM:SS, up to nine decimals, then Z or an offset.
// Decimals past the third are cut. A day or time of day that does not exist is refused.
func ParseAdmissionTime(s string) (Time, error) {
	if hasTimeShape(s) {
		parsed, err := time.Parse(time.RFC3339, s)
		if t := TimeOf(parsed); err == nil && minTime <= t && t <= maxTime {
			return t, nil
		}
	}
	return 0, reason.Refuse(InstantInvalid, "%.60q is not a real time in the form 2027-01-31T09:30:00Z", s)
}

// ParseProgramTime is [ParseAdmissionTime] without offsets.
func ParseProgramTime(s string) (Time, error) {
	t, err := ParseAdmissionTime(s)
	if err == nil && !strings.HasSuffix(s, "Z") {
		return 0, reason.Refuse(InstantInvalid, "%q has an offset; write it in UTC, as %s", s, t)
	}
	return t, err
}

// ParseReportTime reads the normal form only.
func ParseReportTime(s string) (Time, error) {
	t, err := ParseProgramTime(s)
	if err == nil && len(s) != len(normalLayout) {
		return 0, reason.Refuse(InstantInvalid, "%q is not in normal form, which is %s", s, t)
	}
	return t, err
}

// hasTimeShape refuses what time.Parse lets through: a one-digit hour, a decimal comma, a tenth
// decimal, and an offset of 24 hours or 60 minutes.
func hasTimeShape(s string) bool {
	if len(s) < len(secondsShape) || !fitsShape(s[:len(secondsShape)], secondsShape) {
		return false
	}
	zone := s[len(secondsShape):]
	if decimals, ok := strings.CutPrefix(zone, "."); ok {
		zone = strings.TrimLeft(decimals, "0123456789")
		if n := len(decimals) - len(zone); n < 1 || n > 9 {
			return false
		}
	}
	return zone == "Z" || (fitsShape(zone, "+00:00") || fitsShape(zone, "-00:00")) && zone[1:3] < "24" && zone[4:] < "60"
}

// fitsShape reports whether s is shape with any digit in place of each 0.
func fitsShape(s, shape string) bool {
	if len(s) != len(shape) {
		return false
	}
	for i := range len(s) {
		if s[i] != shape[i] && (shape[i] != '0' || !isDigit(s[i])) {
			return false
		}
	}
	return true
}
