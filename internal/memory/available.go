package memory

import (
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// available returns the smaller of the cgroup's limit and what the system can give without swapping. Only Linux tells
// either, so elsewhere it is the size of the memory.
func available() int64 {
	least := uint64(math.MaxInt64)
	for _, source := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem, fromMeminfo("/proc/meminfo")} {
		if bytes, err := source(); err == nil {
			least = min(least, bytes)
		}
	}
	return int64(least)
}

func fromMeminfo(path string) memlimit.Provider {
	return func() (uint64, error) {
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		var kibibytes uint64
		_, line, _ := strings.Cut(string(text), "MemAvailable:")
		_, err = fmt.Sscan(line, &kibibytes)
		return kibibytes << 10, err
	}
}
