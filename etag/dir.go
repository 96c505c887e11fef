package etag

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// format names the subdirectory, and starts each file. Releases with different
// formats can thus share a path. docs/cache.md describes it.
const format = "throttle-etag-1"

// Dir returns a cache whose files take at most maxBytes, each counted in whole blocks
// of 4 KiB. They are in a subdirectory of path that only the user can read; both are
// made if need be. Nothing else under path is touched.
//
// The cache survives a crash at any moment. Two processes may use it at once within
// the bound, apart from files that are being written. Each further one may exceed it
// by a sixteenth for a while.
func Dir(path string, maxBytes int64) (*Cache, error) {
	switch {
	case path == "":
		return nil, errors.New("etag: the directory's path is empty")
	case maxBytes <= 0:
		return nil, fmt.Errorf("etag: the bound, %d bytes, is not positive", maxBytes)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("etag: %w", err)
	}
	d := &dir{path: filepath.Join(path, format), maxBytes: maxBytes}
	if err := d.create(); err != nil {
		return nil, fmt.Errorf("etag: %w", err)
	}
	if err := d.trim(0); err != nil {
		return nil, fmt.Errorf("etag: %w", err)
	}
	return &Cache{store: d, maxBytes: maxBytes}, nil
}

// dir has one file for each key. The file's modification time is its last use.
type dir struct {
	path     string
	maxBytes int64

	// writing lets one write at a time count against the bound. Reads do not take it.
	writing sync.Mutex
	written int64 // since the last trim
}

// create makes the directory, or makes it private. That fails for another user's.
func (d *dir) create() error {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	return os.Chmod(d.path, 0o700)
}

func (d *dir) file(key Key) string { return filepath.Join(d.path, hex.EncodeToString(key[:])) }

// firstLine has the format, and a checksum of the key and the value.
func firstLine(key Key, value []byte) []byte {
	return fmt.Appendf(nil, "%s %08x\n", format, crc32.Update(crc32.ChecksumIEEE(key[:]), crc32.IEEETable, value))
}

const firstLineSize = len(format + " 01234567\n")

func (d *dir) get(key Key) ([]byte, error) {
	name := d.file(key)
	data, err := readAtMost(name, d.maxBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("etag: %w", err)
	case len(data) < firstLineSize || !bytes.HasPrefix(data, firstLine(key, data[firstLineSize:])):
		return nil, errors.Join(fmt.Errorf("etag: %s is damaged", name), d.delete(key))
	}
	markUsed(name)
	return data[firstLineSize:], nil
}

func readAtMost(name string, limit int64) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // it was only read
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(info.Size(), limit))
	_, err = io.ReadFull(f, data)
	return data, err
}

func markUsed(name string) {
	_ = os.Chtimes(name, time.Time{}, time.Now()) // at worst the file is dropped early
}

func (d *dir) put(key Key, value []byte) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	err := d.write(key, value)
	if errors.Is(err, fs.ErrNotExist) && d.create() == nil { // someone has cleared the cache
		err = d.write(key, value)
	}
	if err != nil {
		return fmt.Errorf("etag: %w", err)
	}
	return nil
}

// write renames a whole file into place, so that no reader sees a part. It does not
// sync: what a power cut leaves of a file fails the checksum, and is a miss.
func (d *dir) write(key Key, value []byte) error {
	if err := d.makeRoom(onDisk(int64(firstLineSize + len(value)))); err != nil {
		return err
	}
	f, err := os.CreateTemp(d.path, partialPrefix)
	if err != nil {
		return err
	}
	if _, err = f.Write(firstLine(key, value)); err == nil {
		_, err = f.Write(value)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		markUsed(f.Name())
		err = os.Rename(f.Name(), d.file(key))
	}
	if err != nil {
		_ = os.Remove(f.Name()) // or else a later trim does
		return err
	}
	return d.makeRoom(0)
}

func (d *dir) delete(key Key) error {
	if err := remove(d.file(key)); err != nil {
		return fmt.Errorf("etag: %w", err)
	}
	return nil
}

// remove does not mind if another process was first.
func remove(name string) error {
	if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
