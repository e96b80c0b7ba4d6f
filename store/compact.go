package store

import (
	"context"
	"os"

	"github.com/meshlite/meshlite/internal/fileowner"
)

// Compact rewrites a store file that no node holds, without its free pages, and reports on
// it before and after. If it fails, the file is as it was.
func Compact(ctx context.Context, path string) (before, after Report, err error) {
	path = followLinks(path)
	found, err := inspect(ctx, path)
	before = found.Report
	if err != nil {
		return before, after, err
	}
	db, err := openBolt(path, readWrite) // for its lock, which keeps a restore out too
	if err != nil {
		return before, after, fileError(path, err)
	}
	defer db.Close()
	draft, err := copyToDraft(ctx, path, fileEntries(db))
	if err != nil {
		return before, after, fileError(path, err)
	}
	defer os.Remove(draft)
	after, err = Check(ctx, draft)
	if err != nil {
		return before, after, err
	}
	fileowner.Copy(path, draft)
	err = replaceFile(db, path, draft)
	return before, after, fileError(path, err)
}
