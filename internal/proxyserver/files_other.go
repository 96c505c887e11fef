//go:build !unix

package proxyserver

func openFiles() int { return 0 }
