package keyed

// A queue is a ring of entries, linked through their own fields because
// container/list would allocate at the end of every call.
type queue[K comparable] struct {
	root entry[K]
	len  int
}

func (q *queue[K]) init() { q.root.prev, q.root.next = &q.root, &q.root }

func (q *queue[K]) front() *entry[K] {
	if q.len == 0 {
		return nil
	}
	return q.root.next
}

func (q *queue[K]) push(e *entry[K]) {
	e.prev, e.next = q.root.prev, &q.root
	e.prev.next, q.root.prev = e, e
	q.len++
}

func (q *queue[K]) remove(e *entry[K]) {
	e.prev.next, e.next.prev = e.next, e.prev
	e.prev, e.next = nil, nil
	q.len--
}
