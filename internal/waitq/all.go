package waitq

// InvalidateAll has the waiters for every key ask again.
func (qs *Queues) InvalidateAll() {
	for _, found := range qs.byKey.Range {
		q := found.(*queue)
		q.mu.Lock()
		q.invalidate()
		q.mu.Unlock()
	}
}
