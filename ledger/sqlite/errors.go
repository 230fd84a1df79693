package sqlite

import (
	"context"
	"errors"

	lib "modernc.org/sqlite/lib"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

// explain turns a failure of SQLite or the file system into an error that names the ledger.
func (db *database) explain(err error) error {
	_, explained := errors.AsType[*reason.Error](err)
	cannotUse := func(why string) error {
		return reason.CannotCheck(ledger.Unavailable, "cannot use the ledger %s: %s%w", db.path, why, err)
	}
	switch code := resultCode(err); {
	case err == nil || explained || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return err
	case code == lib.SQLITE_NOTADB:
		return db.notALedger()
	case code == lib.SQLITE_CORRUPT:
		return db.damaged(err.Error())
	case isBusy(err):
		return reason.CannotCheck(ledger.Unavailable, "another process has held the ledger %s for %v", db.path, ledger.MaxWait).
			WithHint("look for a process that has the file open and is stopped or stuck")
	case isReadOnly(err):
		return cannotUse("it or its folder is read-only: ")
	case code == lib.SQLITE_IOERR:
		return cannotUse("its disk is full or failing: ")
	}
	return cannotUse("")
}

func (db *database) notFound() error {
	return reason.CannotCheck(ledger.NotFound, "there is no ledger at %s", db.path)
}

func (db *database) notALedger() error {
	return reason.CannotCheck(ledger.NotALedger, "%s is not a ledger, and was left untouched", db.path)
}

func (db *database) damaged(fault string) error {
	return reason.CannotCheck(ledger.Damaged, "the ledger %s is damaged: %s", db.path, fault).WithHint("restore it from a backup")
}
