package quota

import "github.com/throttle/throttle/internal/share"

// Store holds quota that several processes share. Package redisstore provides
// one. The interface is not for implementation outside this module, and its
// methods are not for calling.
type Store interface {
	share.Store
}
