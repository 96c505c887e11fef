//go:build !unix

package launch

import "os"

var forwarded = []os.Signal{os.Interrupt}

// sentByTerminal is true, since a console sends Ctrl-C to every process that it has.
func sentByTerminal(os.Signal) bool { return true }
