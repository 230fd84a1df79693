package action

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/ledger/postgres"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// A Job is one use of the Action.
type Job struct {
	// Getenv reads the inputs and the runner's own variables.
	Getenv func(string) string
	// Log is the step's standard output, which the runner reads for workflow commands.
	Log io.Writer
	// Fluxseal carries out a command line and returns its exit status.
	Fluxseal func(ctx context.Context, stdout io.Writer, args []string) int
}

// A result is what the Action uses of a command's JSON.
type result struct {
	Reason   string           `json:"reason"`
	Message  string           `json:"message"`
	Hint     string           `json:"hint"`
	Findings []reason.Finding `json:"findings"`
	Warnings []reason.Finding `json:"warnings"`

	Name          string `json:"name"`
	Archive       string `json:"archive"`
	Manifest      string `json:"manifest"`
	Statement     string `json:"statement"`
	MerkleRoot    string `json:"merkle_root"`
	ArchiveDigest string `json:"archive_digest"`
	Profile       string `json:"profile"`
	Signatures    []struct {
		Path    string `json:"path"`
		File    string `json:"file"`
		Counted *bool  `json:"counted"`
		KeyID   string `json:"key_id"`
		Message string `json:"message"`
	} `json:"signatures"`

	Step    string `json:"step"`
	Outcome string `json:"outcome"`

	status int
	// ranStep says that status is that of "program run", and no [reason.Kind].
	ranStep bool
}

// notStarted is the exit status of a plan step that was refused.
const notStarted = 125

func (r *result) verdict() string {
	switch {
	case r.status == 0:
		return "passed"
	case r.ranStep && r.status != notStarted:
		return "failed"
	case r.ranStep, r.status == int(reason.Refused):
		return "refused"
	case r.status == int(reason.Misused):
		return "misused"
	}
	return "unchecked"
}

// Run does what the inputs ask, tells the runner, and returns the step's exit status.
// An error means that the runner could not be told.
func (j *Job) Run(ctx context.Context) (int, error) {
	var res *result
	req, err := readRequest(j.Getenv)
	if err == nil {
		res, err = j.carryOut(ctx, req)
	}
	if failure := reason.Of(err); failure != nil {
		res = &result{Reason: string(failure.Code), Message: failure.Message, Hint: failure.Hint, status: int(failure.Kind)}
	}
	return res.status, j.publish(req.command, res)
}

func (j *Job) carryOut(ctx context.Context, req request) (*result, error) {
	switch req.command {
	case "install":
		binary, err := os.Executable()
		if err != nil {
			return nil, err
		}
		return &result{}, j.appendTo("GITHUB_PATH", filepath.Dir(binary)+"\n")
	case "validate":
		return j.call(ctx, "validate", req.flags, req.values["source-path"])
	case "pack":
		out := req.values["output-path"]
		if out == "" {
			var err error
			if out, err = os.MkdirTemp(j.Getenv("RUNNER_TEMP"), "fluxseal-out-"); err != nil {
				return nil, err
			}
		}
		return j.call(ctx, "pack", append(req.flags, "--output="+out), req.values["source-path"])
	case "run":
		return j.runStep(ctx, req)
	}
	return j.call(ctx, req.command, req.flags, req.values["archive-path"])
}

func (j *Job) call(ctx context.Context, command string, flags []string, operands ...string) (*result, error) {
	var stdout bytes.Buffer
	status := j.Fluxseal(ctx, &stdout, commandLine(command+" --json", flags, operands...))
	return parseResult(stdout.Bytes(), status)
}

func parseResult(data []byte, status int) (*result, error) {
	res := &result{status: status}
	if err := json.Unmarshal(data, res); err != nil {
		return nil, reason.CannotCheck(reason.IOError, "fluxseal ended with status %d and no result: %w", status, err)
	}
	return res, nil
}

func (j *Job) runStep(ctx context.Context, req request) (*result, error) {
	ledger := cmp.Or(req.values["ledger"], j.Getenv("FLUXSEAL_LEDGER"))
	if err := j.checkLedgerLasts(ledger); err != nil {
		return nil, err
	}
	plan := req.values["plan-path"]
	if signed := req.values["program-path"]; signed != "" {
		res, err := j.call(ctx, enrollCommand(signed), []string{"--ledger=" + ledger, "--plan=" + plan, "--activate"}, signed)
		if err != nil || res.status != 0 {
			return res, err
		}
	}

	dir, err := os.MkdirTemp(j.Getenv("RUNNER_TEMP"), "fluxseal-run-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	resultFile := filepath.Join(dir, "result.json")
	flags := append(slices.Clone(req.flags), "--result="+resultFile)
	if archive := req.values["archive-path"]; archive != "" {
		flags = append(flags, "--bundle="+archive)
	}
	status := j.Fluxseal(ctx, j.Log, commandLine("program run", flags, plan, req.values["step"]))
	// The step's output may stop in mid-line, and a workflow command must start one.
	_, _ = io.WriteString(j.Log, "\n") // publish reports a broken log.
	data, _ := os.ReadFile(resultFile) // parseResult reports a missing result.
	res, err := parseResult(data, status)
	if err == nil {
		res.ranStep = true
	}
	return res, err
}

// enrollCommand picks the command for a program's version. That command reports a file that is no program.
func enrollCommand(path string) string {
	data, _ := files.Read(path, program.MaxProgramSize)
	if claimed, err := program.ParseUnverified(data); err == nil && claimed.Program.Version > 1 {
		return "program supersede"
	}
	return "program register"
}

// checkLedgerLasts refuses a ledger that can only have been made or copied for this job. Such a one
// has forgotten earlier runs, and would hand out a spent budget again.
func (j *Job) checkLedgerLasts(ledger string) error {
	const hint = "give the input ledger the postgres:// URL of a database that outlives the job, or a file that stays on a self-hosted runner"
	_, inWorkspace := within(j.Getenv("GITHUB_WORKSPACE"), ledger)
	_, inTemp := within(j.Getenv("RUNNER_TEMP"), ledger)
	switch {
	case postgres.IsURL(ledger):
		return nil
	case ledger == "":
		return reason.Misuse("a plan step needs a ledger, and the Action never creates one").WithHint(hint)
	case inWorkspace || inTemp || j.Getenv("RUNNER_ENVIRONMENT") == "github-hosted":
		return reason.Misuse("the ledger is a file that does not outlive this job, so it cannot know what has run before").WithHint(hint)
	}
	return nil
}
