package etag_test

import (
	"encoding/hex"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/etag"
)

const subdir = "throttle-etag-1"

func fileOf(path string, n int) string {
	k := key(n)
	return filepath.Join(path, subdir, hex.EncodeToString(k[:]))
}

// bytesIn counts whole blocks, as a disk does.
func bytesIn(t *testing.T, path string) (total int64) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(path, subdir))
	require.NoError(t, err)
	for _, e := range entries {
		info, err := e.Info()
		require.NoError(t, err)
		total += (info.Size() + 4095) / 4096 * 4096
	}
	return total
}

func TestDirNamesWhatIsWrong(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err := etag.Dir(file, 1000)
	require.ErrorContains(t, err, file)
	_, err = etag.Dir("", 1000)
	require.ErrorContains(t, err, "path is empty")
	_, err = etag.Dir(t.TempDir(), 0)
	require.ErrorContains(t, err, "0 bytes, is not positive")
}

func TestDirIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no permission bits")
	}
	path := filepath.Join(t.TempDir(), "new", "cache")
	require.NoError(t, openDir(t, path, 1<<20).Put(key(1), value(1, 10)))
	require.NoError(t, os.Chmod(filepath.Join(path, subdir), 0o755))
	openDir(t, path, 1<<20)
	for name, want := range map[string]fs.FileMode{path: 0o700, filepath.Join(path, subdir): 0o700, fileOf(path, 1): 0o600} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
}

func TestADamagedFileIsOneErrorAndThenAMiss(t *testing.T) {
	path := t.TempDir()
	c := openDir(t, path, 1<<20)
	require.NoError(t, c.Put(key(1), value(1, 100)))
	require.NoError(t, c.Put(key(2), value(2, 100)))
	good, err := os.ReadFile(fileOf(path, 1))
	require.NoError(t, err)
	other, err := os.ReadFile(fileOf(path, 2))
	require.NoError(t, err)

	damaged := [][]byte{other, make([]byte, len(good)), append(good[:len(good):len(good)], '\n')}
	for i := range good {
		flipped := append([]byte(nil), good...)
		flipped[i] ^= 1
		damaged = append(damaged, good[:i], flipped)
	}
	for _, data := range damaged {
		require.NoError(t, os.WriteFile(fileOf(path, 1), data, 0o600))
		v, err := c.Get(key(1))
		require.ErrorContains(t, err, "is damaged")
		assert.Nil(t, v)
		assert.Nil(t, get(t, c, 1))
	}
}

func TestOpeningTrimsOnlyItsOwnFiles(t *testing.T) {
	path := t.TempDir()
	c := openDir(t, path, 1<<20)
	for n := range 50 {
		require.NoError(t, c.Put(key(n), value(n, 1000)))
	}
	notes, abandoned, fresh := filepath.Join(path, "notes"), filepath.Join(path, subdir, "partial-1"), filepath.Join(path, subdir, "partial-2")
	for _, name := range []string{notes, abandoned, fresh} {
		require.NoError(t, os.WriteFile(name, []byte("half"), 0o600))
	}
	require.NoError(t, os.Chtimes(abandoned, time.Time{}, time.Now().Add(-2*time.Hour)))

	assert.Equal(t, value(0, 1000), get(t, openDir(t, path, 1<<20), 0))
	assert.NoFileExists(t, abandoned)
	assert.FileExists(t, fresh, "another process may be writing it")

	openDir(t, path, 100_000)
	assert.InDelta(t, 85_000, bytesIn(t, path), 15_000)
	assert.FileExists(t, notes)
}

func TestOtherFilesInTheSubdirectoryAreLeftAlone(t *testing.T) {
	path := t.TempDir()
	openDir(t, path, 1<<20)
	for _, name := range []string{"notes", "cafe", "partial-results"} {
		name = filepath.Join(path, subdir, name)
		require.NoError(t, os.WriteFile(name, make([]byte, 200_000), 0o600))
		openDir(t, path, 100_000)
		assert.FileExists(t, name)
	}
}

func TestDirComesBackAfterItIsRemoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache")
	c := openDir(t, path, 1<<20)
	require.NoError(t, os.RemoveAll(path))
	assert.Nil(t, get(t, c, 1))
	require.NoError(t, c.Put(key(1), value(1, 10)))
	assert.Equal(t, value(1, 10), get(t, c, 1))
}

func TestTwoUsersOfADirStayWithinTheBound(t *testing.T) {
	const bound = 400_000
	path := t.TempDir()
	caches := []*etag.Cache{openDir(t, path, bound), openDir(t, path, bound)}
	for n := range 400 {
		require.NoError(t, caches[n/3%2].Put(key(n), value(n, 1+n*n%12_000)))
		require.LessOrEqual(t, bytesIn(t, path), int64(bound))
	}
	assert.Greater(t, bytesIn(t, path), int64(bound*3/4))
	hammer(t, caches...)
}

func TestTwoUsersThatWriteLargeValuesAtOnceEndWithinTheBound(t *testing.T) {
	const bound = 4 << 20
	path := t.TempDir()
	caches := []*etag.Cache{openDir(t, path, bound), openDir(t, path, bound)}
	for n := range 30 {
		var wg sync.WaitGroup
		for i, c := range caches {
			v := value(n, bound*2/5)
			wg.Go(func() { assert.NoError(t, c.Put(key(2*n+i), v)) })
		}
		wg.Wait()
		require.LessOrEqual(t, bytesIn(t, path), int64(bound))
	}
}

func TestDirSurvivesAWriterThatIsKilled(t *testing.T) {
	const variable, size = "ETAG_TEST_WRITER", 1 << 20
	if path := os.Getenv(variable); path != "" {
		for c, n := openDir(t, path, 64<<20), 0; n < 10_000; n++ {
			require.NoError(t, c.Put(key(n%4), value(n, size)))
			if n == 4 {
				_, _ = os.Stdout.WriteString("!")
			}
		}
		return
	}
	path := t.TempDir()
	for range 5 {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), variable+"="+path)
		out, err := writer.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, writer.Start())
		_, err = out.Read(make([]byte, 1))
		require.NoError(t, err)

		check := func(c *etag.Cache) {
			for n := range 4 {
				assert.Len(t, get(t, c, n), size)
			}
		}
		check(openDir(t, path, 64<<20))
		require.NoError(t, writer.Process.Kill())
		require.Error(t, writer.Wait())
		check(openDir(t, path, 64<<20))
	}
}
