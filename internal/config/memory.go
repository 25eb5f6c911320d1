package config

import "github.com/KimMachineGun/automemlimit/memlimit"

// AutoMemory is MaxMemory when the file says auto.
const AutoMemory = -1

// autoMemoryPercent leaves room for the half again that the process may take.
const autoMemoryPercent = 60

// MemoryLimit is max_memory in bytes, or 0 for no limit.
func (c *Config) MemoryLimit() int64 {
	if c.MaxMemory != AutoMemory {
		return c.MaxMemory
	}
	return autoMemoryLimit(memlimit.FromSystem, memlimit.FromCgroup)
}

func autoMemoryLimit(machine, cgroup memlimit.Provider) int64 {
	available, _ := machine() // 0 if it is not known
	if allowed, err := cgroup(); err == nil && (available == 0 || allowed < available) {
		available = allowed
	}
	return int64(available / 100 * autoMemoryPercent)
}
