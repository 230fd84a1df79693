package reason_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/fluxseal/fluxseal/reason"
)

func TestOf(t *testing.T) {
	refusal := reason.Refuse("too_late", "expired: %w", fs.ErrClosed).WithHint("renew it")
	tests := []struct {
		err     error
		kind    reason.Kind
		code    reason.Code
		message string
	}{
		{refusal, reason.Refused, "too_late", "expired: file already closed"},
		{fmt.Errorf("key: %w", refusal), reason.Refused, "too_late", "key: expired: file already closed"},
		{reason.Misuse("no key"), reason.Misused, reason.InvalidUsage, "no key"},
		{fs.ErrNotExist, reason.Unchecked, reason.IOError, "file does not exist"},
		{context.Canceled, reason.Unchecked, reason.Interrupted, "context canceled"},
	}
	for _, test := range tests {
		got := reason.Of(test.err)
		if got.Kind != test.kind || got.Code != test.code || got.Message != test.message {
			t.Errorf("Of(%v) = %d %s %q", test.err, got.Kind, got.Code, got.Message)
		}
	}
	if !errors.Is(refusal, fs.ErrClosed) {
		t.Error("the cause was lost")
	}
	if reason.Of(nil) != nil || reason.IsRefusal(nil) || reason.Is(nil, reason.IOError) {
		t.Error("nil was taken for an error")
	}
}
