//go:build unix

package proxyserver

import "syscall"

// openFiles returns how many files the process may have open, or 0 for no bound that matters.
// Go has already raised the soft limit to the hard one.
func openFiles() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil || limit.Cur > 1<<24 {
		return 0
	}
	return int(limit.Cur)
}
