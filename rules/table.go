package rules

// table is a map from text that compares its keys, and hashes them only if they are many.
// Most tables of a rule set have one or two.
type table[V any] struct {
	few  []pair[V]
	more map[string]V
}

type pair[V any] struct {
	key   string
	value V
}

func (t *table[V]) get(key string) (value V) {
	if t.more != nil {
		return t.more[key]
	}
	for i := range t.few {
		if t.few[i].key == key {
			return t.few[i].value
		}
	}
	return value
}

func (t *table[V]) set(key string, value V) {
	const most = 4
	for i := range t.few {
		if t.few[i].key == key {
			t.few[i].value = value
			return
		}
	}
	if t.more == nil && len(t.few) < most {
		t.few = append(t.few, pair[V]{key, value})
		return
	}
	if t.more == nil {
		t.more = map[string]V{}
		for _, p := range t.few {
			t.more[p.key] = p.value
		}
		t.few = nil
	}
	t.more[key] = value
}
