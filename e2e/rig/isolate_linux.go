package rig

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// isolated starts a process in new network, process and mount namespaces, as
// their root.
func isolated() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{}
	if os.Geteuid() != 0 {
		attr = asUser(0)
	}
	attr.Cloneflags |= syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS
	attr.Pdeathsig = syscall.SIGKILL
	return attr, nil
}

// asUser starts a process under another id, which owns the caller's files.
func asUser(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
}

// furnish sets up the namespaces that isolated made.
func furnish() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside the rig's namespaces", insideVariable)
	}
	// With a /proc of its own, a test can look a process up by its id.
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}

	ip, err := findTool("ip")
	if err != nil {
		return err
	}
	script := "link set lo up\n"
	for _, network := range []fmt.Stringer{Network, Network6} {
		script += fmt.Sprintf("route add local %s dev lo\n", network)
	}
	cmd := exec.Command(ip, "-batch", "-")
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("adding routes: %w: %s", err, output)
	}

	for name, value := range map[string]string{
		"ipv4/ip_local_port_range": fmt.Sprint(lastNodePort+1, firstSessionPort-1),
		"ipv4/tcp_tw_reuse":        "1",
		// A local route lets a process bind an IPv4 address, but not an IPv6 one.
		"ipv6/ip_nonlocal_bind": "1",
	} {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
			return err
		}
	}

	// Go raises this limit for itself, and passes it on only if asked.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files)
}
