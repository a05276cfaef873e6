package build

var (
	PipDefaults = pipDefaults
	CargoDomain = cargoDomain
)
