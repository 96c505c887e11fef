// Package sdk shows how to put the throttle under each vendor's SDK. Copy the
// function that you need: this module is not published, so that the SDKs stay out
// of the library's go.mod.
//
// The tests run each function against the fake server, in memory and in virtual time.
package sdk
