package main

import "syscall"

// endWithParent covers a demo that is killed and so cannot clean up.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
