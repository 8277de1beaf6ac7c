package leasesync

import "time"

// ManualJob is a job that runs only when it is told to.
type ManualJob struct {
	Interval time.Duration // at which it would have run
	Run      func()
}

// Manual keeps a job that has not been scheduled yet from ever starting a timer.
func (j *Job) Manual() ManualJob {
	j.scheduled.Store(true) // only its timer would clear this
	return ManualJob{j.interval, j.Run}
}

// Manual is [Job.Manual] for the job that measures the gates.
func (g *Gates) Manual() ManualJob { return g.job.Manual() }
