package quota

import "fmt"

// String returns the limit as text.
func (l Limit) String() string { r := l.rule(); return fmt.Sprintf("%d/%v", r.Count, r.Period) }
