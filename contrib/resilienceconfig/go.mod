module github.com/resilience/resilience/contrib/resilienceconfig

go 1.26.0

require (
	github.com/google/go-cmp v0.7.0
	github.com/google/jsonschema-go v0.4.3
	github.com/resilience/resilience v0.0.0-20261229133640-d972a0e28997
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/text v0.42.0
)

require golang.org/x/time v0.16.0 // indirect

replace github.com/resilience/resilience => ../..
