package api

// MemoryStatus describes the budget of max_memory.
type MemoryStatus struct {
	// LimitBytes is 0 if there is no limit.
	LimitBytes int64 `json:"limit_bytes"`
	UsedBytes  int64 `json:"used_bytes"`
	// Full is set while new retained topics and persistent sessions are refused.
	Full bool `json:"full"`
}
