package providers

// Generic works with any API and assumes no limit: the transport learns them
// from quota headers and refusals. It uses [DefaultScope] and [DefaultJudge].
func Generic() Provider {
	return API{Name: "generic", Scope: DefaultScope, Judge: DefaultJudge}
}
