package etag

import (
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// partialPrefix starts the name of a file that is being written.
	partialPrefix = "partial-"
	// abandonedAfter is when such a file is taken to be left from a crash.
	abandonedAfter = time.Hour
	// blockSize is the usual unit in which a disk gives out room.
	blockSize = 4096
)

// onDisk is the room that a file takes. By their lengths alone, small replies would
// fill many times the bound.
func onDisk(size int64) int64 { return max((size+blockSize-1)/blockSize, 1) * blockSize }

// allowance is what a process may write before it looks at the directory again.
// Processes share no count and no lock. Instead each trim leaves room for two
// allowances, its own and another's.
func (d *dir) allowance() int64 { return d.maxBytes / 16 }

// makeRoom counts a file that is about to be written. Called with 0 afterwards, it
// trims again after one that is larger than the allowance, since another process may
// have made the same room for its own.
func (d *dir) makeRoom(size int64) error {
	if d.written += size; d.written <= d.allowance() {
		return nil
	}
	return d.trim(size)
}

// trim removes the files that were used longest ago, until there is room for one of
// the given size and for the allowances.
func (d *dir) trim(size int64) error {
	files, err := d.list()
	if err != nil {
		return err
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	room := d.maxBytes - 2*d.allowance() - size
	for _, f := range files {
		abandoned := strings.HasPrefix(f.Name(), partialPrefix) && time.Since(f.ModTime()) > abandonedAfter
		if !abandoned {
			room -= onDisk(f.Size())
		}
		if abandoned || room < 0 {
			if err := remove(filepath.Join(d.path, f.Name())); err != nil {
				return err
			}
		}
	}
	d.written = size
	return nil
}

func (d *dir) list() (files []fs.FileInfo, err error) {
	entries, err := os.ReadDir(d.path)
	for _, e := range entries {
		if !isOwn(e.Name()) {
			continue
		}
		// Info fails for a file that another process has just removed.
		if info, err := e.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, info)
		}
	}
	return files, err
}

// isOwn reports whether the cache gives a file such a name. The directory may be a link
// to one that holds other files too.
func isOwn(name string) bool {
	if number, ok := strings.CutPrefix(name, partialPrefix); ok {
		return strings.Trim(number, "0123456789") == ""
	}
	key, err := hex.DecodeString(name)
	return err == nil && len(key) == len(Key{})
}
