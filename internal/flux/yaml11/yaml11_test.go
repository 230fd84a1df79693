package yaml11

import (
	"fmt"
	"strings"
	"testing"
)

func load(source string) File { return Load("test.yml", []byte(source), new(Budget)) }

func jsonOf(file File) string {
	var documents []string
	for i := range file.Documents {
		documents = append(documents, string(file.Documents[i].JSON()))
	}
	return strings.Join(documents, " ")
}

var accepted = []struct{ source, want string }{
	{"[~, null, Null, NULL, None, nULL, '']", `[null,null,null,null,"None","nULL",""]`},
	{"[yes, No, ON, off, True, y, N, tRUE, 'no']", `[true,false,true,false,true,"y","N","tRUE","no"]`},
	{"[0, -0, +7, 1_000, 017, 0_, 0x1F, -0b101, 1:30, 1_0:5:09]", `[0,0,7,1000,15,0,31,-5,90,36309]`},
	{"[0o17, 089, 0X1F, 0:30, 1:60, _1, 0x, +]", `["0o17","089","0X1F","0:30","1:60","_1","0x","+"]`},
	{"[1., 1.0, -0.0, .5, 1_0.5, 1.0e+3, .5E-7, 1:30.5, 0:30.]", `[1.0,1.0,-0.0,0.5,10.5,1000.0,5e-08,90.5,30.0]`},
	{"[1e3, 1e+3, 1.0e3, -.5, 2.1.3, nan, ., ._1, 1:30.5e+1]", `["1e3","1e+3","1.0e3","-.5","2.1.3","nan",".","._1","1:30.5e+1"]`},
	{"[123456789012345678901234567890, 1.0e-999]", `[123456789012345678901234567890,0.0]`},
	{"a: 2027-01-31 09:30:00", `{"a":"2027-01-31 09:30:00"}`},
	{`[!!str 1, !!int "7", !!float 1, !!bool tRUE, !!null x, !!timestamp 2027, ! "12", !!seq [], !!map {}]`, `["1",7,1.0,true,null,"2027",12,[],{}]`},
	{"%YAML 1.2\n%TAG !y! tag:yaml.org,2002:\n--- [on, !y!str on, !<tag:yaml.org,2002:str> 1]", `[true,"on","1"]`},
	{"{=: 1, '<<': 2, 1: 3, null: 4}", `{"=":1,"<<":2,"\u00001":3,"\u0000null":4}`},
	{"a: 1\n---\n---\n~\n...\n--- b\n", `{"a":1} "b"`},
	{"\uFEFFa: |\r\n  x\r  y\r\n", `{"a":"x\ny\n"}`},
	{"a:\n- b\n-\n- c: d\n  e:\n? f\n: [g: h, {i}]", `{"a":["b",null,{"c":"d","e":null}],"f":[{"g":"h"},{"i":null}]}`},
	{"a: one\n  two\n\n  three # c\nb: x#y:z", `{"a":"one two\nthree","b":"x#y:z"}`},
	{"- >-\n  a\n  b\n\n   c\n  d\n- |+\n  e\n\n- |1\n  f", `["a b\n\n c\nd","e\n\n"," f"]`},
	{"- 'it''s\t\n  so'\n- \"\\x41\\u00e9\\U0001F680\\/\\\n  z\" #\t", `["it's so","Aé🚀/z"]`},
	{`{"a":1,"b":[true,null]}`, `{"a":1,"b":[true,null]}`},
	{"- &a-1 {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {<<: [*a-1, *b], x: 0}\n- {<<: *a-1, <<: *b}",
		`[{"x":1,"y":1},{"y":2,"z":2},{"x":0,"y":1,"z":2},{"y":2,"z":2,"x":1}]`},
	{"&a x\n---\n&a y", `"x" "y"`},
}

func TestAccepts(t *testing.T) {
	for _, c := range accepted {
		if file := load(c.source); len(file.Errors) > 0 || jsonOf(file) != c.want {
			t.Errorf("%q\n got %s %v\nwant %s", c.source, jsonOf(file), file.Errors, c.want)
		}
	}
}

var refused = []struct{ source, want string }{
	{"a: 1\nb: .inf", "2: .inf is not a finite"},
	{"a: .NaN", "not a finite"},
	{"a: 1.0e+309", "too large"},
	{"a: 1.0e-1001", "more than 1000 digits"},
	{"a: 0x_", "no digits"},
	{"a: =", "cannot be a value"},
	{"[<<]", "cannot be a value"},
	{"a: 1\nb: 2\n'a': 3", `3: duplicate key "a": the same key is on line 1`},
	{"{1: a, 1.0: b}", "duplicate key"},
	{"{0: a, off: b}", "duplicate key"},
	{"{<<: {a: 1, a: 2}}", "duplicate key"},
	{"a: {{name}}", "a mapping cannot be a key"},
	{"[&a 1, &a 2]", "defined twice"},
	{"&a 1\n---\n*a", "3: the alias *a has no anchor"},
	{"&a [*a]", "inside its own anchor"},
	{"&a.b 1", "only ASCII letters"},
	{"<<: [{}, 1]", "cannot merge an integer"},
	{"<<:", "cannot merge null"},
	{"!!int 1.5", "does not fit"},
	{"!!float inf", "does not fit"},
	{"!!bool y", "does not fit"},
	{"!!str []", "does not fit"},
	{`! "1\n"`, "does not fit"},
	{"!!map a", "does not fit"},
	{"!!pairs []", "JSON cannot hold"},
	{"!!python/none ''", "unknown tag !!python/none"},
	{"!str a", "unknown tag !str"},
	{"%YAML 2.0\n--- a", "version 1.x"},
	{"%YAML 1.1\na: 1", "--- after a directive"},
	{"a:\tb", "a tab"},
	{"{\n\t\"a\": 1}", "2: a tab"},
	{"a: b\t", "a tab"},
	{"[what?]", "expected a comma"},
	{`"\uD83D\uDE00"`, "surrogates"},
	{`"\U00110000"`, "not a character"},
	{`"C:\path"`, "no known escape"},
	{"a: 1\nb: 'open\nc: 2", "2: the quote that opens here"},
	{"a: b: c", "':' is not allowed here"},
	{"a: 1\nb\nc: 2", "2: expected a key and a colon"},
	{"a:\n    b: 1\n  c: 2", "3: expected a key in line"},
	{strings.Repeat("k", 1025) + ": 1", "':' is not allowed here"},
	{"# note\u2028a: 1", "U+2028 ends a line"},
	{"a: '\u0085'", "U+0085 ends a line"},
	{"a: 1\n# \x7f", "2: the control character U+007F"},
	{"a: \uFFFE", "U+FFFE"},
	{"a: caf\xe9", "0xE9 is not UTF-8"},
	{"\xff\xfea\x00", "UTF-16"},
	{"a\x00:\x00", "UTF-16"},
}

func TestRefuses(t *testing.T) {
	for _, c := range refused {
		errs := load(c.source).Errors
		if len(errs) != 1 || !strings.Contains(errs[0].String(), c.want) || errs[0].Fix == "" {
			t.Errorf("%.40q: got %v, want one error with a fix and %q", c.source, errs, c.want)
		}
	}
}

func TestNamesWhatPastingLeftBehind(t *testing.T) {
	for source, want := range map[string]string{"a:\u00a01\nb: 2": "(U+00A0) on line 1", "```yaml\na: 1\n```": "fence on line 1"} {
		if errs := load(source).Errors; len(errs) != 1 || !strings.Contains(errs[0].Fix, want) {
			t.Errorf("%q: got %+v", source, errs)
		}
	}
}

func TestWarnsWhereDialectsDiffer(t *testing.T) {
	for want, spellings := range []string{
		0: "true FALSE 'no' 0 07 0x1F 1.5 1.0e+3 1.2.3 0:30 2027-01-31 {a:1}",
		1: "no ON 017 1_000 0b11 1:30 1_0.5 1e3 1.0e3 089 0o17 -.5 {1}",
	} {
		for source := range strings.FieldsSeq(spellings) {
			if file := load(source); len(file.Warnings) != want {
				t.Errorf("%s: got %v, want %d warnings", source, file.Warnings, want)
			}
		}
	}
}

func list(item string, n int) string { return "[" + strings.Repeat(item+",", n) + "]" }

func nest(levels int, inner string) string {
	return strings.Repeat("[", levels) + inner + strings.Repeat("]", levels)
}

// TestBounds gives each bound a document that meets it, and one that passes it by one.
func TestBounds(t *testing.T) {
	thousand := "&k " + list("1", 999)
	for _, c := range []struct {
		want     string
		document func(over int) string
	}{
		{"values", func(over int) string { return "[" + thousand + "," + list("*k", 998) + "," + list("1", 997+over) + "]" }},
		{"values", func(over int) string {
			return "[" + thousand + "," + list("*k", 998) + ",{<<: [{}, {a: " + list("1", 995+over) + "}]}]"
		}},
		{"levels deep", func(over int) string { return nest(63+over, "1") }},
		{"levels deep", func(over int) string { return nest(64+over, "") }},
		{"levels deep", func(over int) string { return "[&a " + nest(31, "1") + "," + nest(31+over, "*a") + "]" }},
		{"levels deep", func(over int) string { return nest(62+over, "{<<: [{a: 1}]}") }},
		{"characters", func(over int) string {
			return "[&a " + strings.Repeat("é", 1<<16) + "," + list("*a", 1023) + ",'" + strings.Repeat("x", over) + "']"
		}},
		{"mappings", func(over int) string {
			return "[&e {}, &l " + list("*e", 1000) + "," + list("{<<: *l}", 1000) + "," + list("{<<: *e}", over) + "]"
		}},
		{"4300 digits", func(over int) string { return strings.Repeat("9", 4300+over) }},
		{"4300 digits", func(over int) string { return "0x" + strings.Repeat("f", 3571+over) }},
		{"1000 digits", func(over int) string { return "0." + strings.Repeat("3", 1000+over) }},
	} {
		if errs := load(c.document(0)).Errors; len(errs) > 0 {
			t.Errorf("at the bound on %s: %v", c.want, errs)
		}
		if errs := load(c.document(1)).Errors; len(errs) != 1 || !strings.Contains(errs[0].Message, c.want) {
			t.Errorf("past the bound on %s: %v", c.want, errs)
		}
	}
}

func TestRefusesBombs(t *testing.T) {
	var laughs strings.Builder
	laughs.WriteString("- &a0 lol\n")
	for i := range 60 {
		fmt.Fprintf(&laughs, "- &a%d %s\n", i+1, list(fmt.Sprint("*a", i), 9))
	}
	for source, want := range map[string]string{
		laughs.String():                          "values",
		strings.Repeat("--- a\n", 250_001):       "together",
		strings.Repeat("[", 1<<20):               "levels deep",
		strings.Repeat("- ", 1<<20):              "levels deep",
		strings.Repeat("{<<: ", 1<<18):           "levels deep",
		strings.Repeat("7", 1<<20):               "digits",
		"1" + strings.Repeat(":1", 1<<19):        "digits",
		"0" + strings.Repeat(":0", 1<<19) + ".0": "finite",
		strings.Repeat("--- [&k "+list("1", 999)+","+list("*k", 900)+"]\n", 20): "together",
	} {
		if errs := load(source).Errors; len(errs) != 1 || !strings.Contains(errs[0].Message, want) {
			t.Errorf("%.30q: got %v, want %q", source, errs, want)
		}
	}
}

func TestDigest(t *testing.T) {
	digest := func(source string) string {
		d, err := load(source).Documents[0].Digest()
		if err != nil {
			return err.Error()
		}
		return d.Hex()
	}
	// printf '{"a":[1,0,1e+21],"b":true}' | sha256sum
	if got := digest("b: yes # note\na: [1.0, -0.0, 1.0e+21]"); got != "f1eb2c4d894087401592edaf1e38e6927516935549d1bc5873813bc5a0984bdb" {
		t.Errorf("got %s", got)
	}
	for source, want := range map[string]string{"[-9007199254740992]": "beyond", "a: {on: 1}": "not text"} {
		if got := digest(source); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want no digest", source, got)
		}
	}
}

func TestCompareIsExact(t *testing.T) {
	numbers := load("[9007199254740992.0, 9007199254740992, 9007199254740993]").Documents[0].children
	if Compare(&numbers[0], &numbers[1]) != 0 || Compare(&numbers[2], &numbers[0]) != 1 {
		t.Error("integers that share a double were confused")
	}
}
