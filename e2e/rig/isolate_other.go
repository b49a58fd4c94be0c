//go:build !linux

package rig

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("only Linux has namespaces")

func isolated() (*syscall.SysProcAttr, error) { return nil, errNotLinux }
func asUser(int) *syscall.SysProcAttr         { return &syscall.SysProcAttr{} }
func furnish() error                          { return errNotLinux }
