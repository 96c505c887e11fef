package providers

// Auto picks a preset by each request's host, and [Generic] for any other host.
func Auto() Provider {
	var all apiList
	for _, p := range presets() {
		api := p.api()
		// These hosts were Generic's, under which a limit such as 60/m counts calls.
		api.OptionalCost = api.StoreName == genericPreset.Name
		all = append(all, api)
	}
	return all
}

// ByHost gives each request to the first provider whose [API.Hosts] match, or
// else to the last, which is usually [Generic] or [Auto].
func ByHost(providers ...Provider) Provider {
	var all apiList
	for _, p := range providers {
		if p == nil {
			all = append(all, API{}) // has no name, so the transport's constructor rejects it
			continue
		}
		all = append(all, p.APIs()...)
	}
	return all
}

type apiList []API

func (l apiList) APIs() []API { return l }
