// Package sim injects faults into real brokers and checks what their clients saw.
//
// A [Scenario] is a list of steps, such as "compromise the leader" or "cut the power", taken
// while two publishers and their subscribers work. [Run] plays it on a cluster in this process,
// undoes the faults, waits for recovery, and hands the recorded history to a checker that shares
// no code with the client.
//
// The seed fixes the faults and their order. Timers and goroutines are real, so two runs with
// one seed are alike but not the same. docs/simulator.md describes the scenario format.
package sim
