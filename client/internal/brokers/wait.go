package brokers

import "time"

// RetryDelay is short while trouble is new, since an epoch change takes milliseconds, and grows with it.
func RetryDelay(troubleSince time.Time) time.Duration {
	return min(max(time.Since(troubleSince)/8, 4*time.Millisecond), 500*time.Millisecond)
}
