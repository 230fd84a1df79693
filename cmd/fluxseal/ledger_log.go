package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/predicate"
)

// filterFlags select records. A value that could match nothing is wrong usage, since an empty
// answer would be taken to mean that nothing happened.
type filterFlags struct{ filter ledger.Filter }

func (f *filterFlags) add(cmd *cobra.Command) {
	option := func(name, usage string, set func(string) error) {
		given := false
		cmd.Flags().Func(name, usage, func(value string) error {
			if given || value == "" {
				return errors.New("want one value, not empty")
			}
			given = true
			return set(value)
		})
	}
	verdicts := []string{
		string(ledger.Pass), string(ledger.Refused), string(ledger.Unchecked),
		string(agt.Allow), string(agt.Warn), string(agt.Transform), string(agt.Deny), string(agt.Escalate),
	}
	option("kind", "only records of this `KIND`: "+listOf(ledger.Kinds()), oneOf(&f.filter.Kind, ledger.Kinds()))
	option("verdict", "only this `VERDICT` of ours or of an audit record: "+listOf(verdicts), oneOf(&f.filter.Verdict, verdicts))
	option("since", "only records from this `TIME` on: RFC 3339, a date in UTC, or an age such as 12h or 30d", timeInto(&f.filter.Since))
	option("until", "only records before this `TIME`", timeInto(&f.filter.Until))
	option("digest", "only records about `sha256:HEX`", func(value string) (err error) {
		f.filter.Digest, err = predicate.ParseDigest("sha256:" + strings.TrimPrefix(strings.ToLower(value), "sha256:"))
		if err == nil && f.filter.Digest.IsZero() {
			err = errors.New("nothing has that digest")
		}
		return err
	})
	option("subject", "only records about this `NAME`", stringInto(&f.filter.Subject))
	option("signer", "only records of this `SIGNER`: its id or owner in the policy, its fingerprint, or its .pub or .pem file", stringInto(&f.filter.Signer))
}

func (f *filterFlags) load(cmd *cobra.Command, a *app) (ledger.Filter, error) {
	if kind := filepath.Ext(f.filter.Signer); kind != ".pub" && kind != ".pem" {
		return f.filter, nil
	}
	key, err := a.publicHalf(cmd.Context(), f.filter.Signer)
	if err == nil {
		f.filter.Signer = key.ID().String()
	}
	return f.filter, err
}

func listOf[T ~string](choices []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", ")
}

func oneOf[T ~string](into *T, choices []T) func(string) error {
	return func(value string) error {
		if *into = T(strings.ToLower(value)); !slices.Contains(choices, *into) {
			return errors.New("want one of " + listOf(choices))
		}
		return nil
	}
}

func stringInto(into *string) func(string) error {
	return func(value string) error {
		*into = value
		return nil
	}
}

func timeInto(into *time.Time) func(string) error {
	return func(value string) (err error) {
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *into, err = time.Parse(layout, value); err == nil {
				return nil
			}
		}
		if days, err := strconv.ParseUint(strings.TrimSuffix(value, "d"), 10, 16); err == nil && strings.HasSuffix(value, "d") {
			value = fmt.Sprintf("%dh", 24*days)
		}
		age, err := time.ParseDuration(value)
		if err != nil || age < 0 {
			return errors.New("want a time such as 2027-01-31T09:00:00Z, a date such as 2027-01-31, or an age such as 12h or 30d")
		}
		*into = time.Now().Add(-age)
		return nil
	}
}

func (a *app) ledgerLogCommand() *cobra.Command {
	var lf ledgerFlags
	var ff filterFlags
	var last uint
	cmd := &cobra.Command{
		Use:   "log",
		Short: "List records, oldest first; with --json, one a line",
		Example: `  fluxseal ledger log --last 20
  fluxseal ledger log --kind verify --verdict pass --signer release-2027   # what was this key accepted for?`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = lf.using(a, ledger.ReadOnly, func(cmd *cobra.Command, l *ledger.Ledger) error {
		filter, err := ff.load(cmd, a)
		if err != nil {
			return err
		}
		stdout, buffered := a.stdout, bufio.NewWriterSize(a.stdout, 64<<10)
		a.stdout = buffered
		shown := 0
		err = l.View(cmd.Context(), func(tx *ledger.Tx) error {
			return eachRecord(tx, filter, last, func(r *ledger.Record) error {
				a.showRecord(r, shown == 0)
				shown++
				return a.writeErr
			})
		})
		a.stdout = stdout
		if err = cmp.Or(err, buffered.Flush()); err == nil && shown == 0 && !a.json {
			a.notef("fluxseal: no record in %s matches", l.Name())
		}
		return err
	})
	lf.addLocation(cmd)
	ff.add(cmd)
	cmd.Flags().UintVarP(&last, "last", "n", 0, "only the last `N` records that match")
	return cmd
}

// eachRecord visits the last records that match, or with 0 all of them, oldest first.
func eachRecord(tx *ledger.Tx, filter ledger.Filter, last uint, visit func(*ledger.Record) error) error {
	filter.Newest = last > 0
	var newest []*ledger.Record
	for record, err := range tx.Records(filter) {
		if err == nil && last == 0 {
			err = visit(record)
		} else if newest = append(newest, record); err == nil && uint(len(newest)) == last {
			break
		}
		if err != nil {
			return err
		}
	}
	for _, record := range slices.Backward(newest) {
		if err := visit(record); err != nil {
			return err
		}
	}
	return nil
}

// showRecord uses fixed columns, so that a long log streams.
func (a *app) showRecord(r *ledger.Record, first bool) {
	if a.json {
		a.printJSON(r)
		return
	}
	const columns = "%6v  %-20s  %-20s  %-9s  %-12s  %s"
	if first {
		a.printf(columns, "SEQ", "TIME", "WHAT", "VERDICT", "DIGEST", "ABOUT")
	}
	what, verdict, digest := string(r.Kind), cmp.Or(string(r.Verdict), "-"), "-"
	if r.Action != "" && r.Action != what {
		what += " " + strings.TrimPrefix(r.Action, what+"-")
	}
	if len(r.Digests) > 0 {
		digest = r.Digests[0].Hex()[:12]
	}
	about := []string{r.Subject}
	if r.Kind == ledger.KindReported && r.Audit != nil {
		about = append(about, "said "+string(r.Audit.Verdict), r.Audit.Reason)
	}
	if r.Kind == ledger.KindTrust && r.Policy != nil {
		about = append(about, fmt.Sprintf("serial %d", r.Policy.Serial))
	}
	about = append(about, string(r.Reason))
	for _, s := range r.Signers {
		name := cmp.Or(s.ID, s.Fingerprint, s.Key)
		if s.Reason != "" {
			about = append(about, fmt.Sprintf("%s (%s)", cmp.Or(name, "a signature"), s.Reason))
		} else {
			about = append(about, "by "+name)
		}
	}
	about = slices.DeleteFunc(about, func(part string) bool { return part == "" })
	a.printf(columns, r.Seq, r.Time.Format(time.RFC3339), what, verdict, digest, strings.Join(about, ", "))
}
