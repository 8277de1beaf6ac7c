package source

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/allot/allot/envoy/internal/config"
)

// The fields of each level of a file.
var (
	fileFields       = []string{"domain", "descriptors"}
	descriptorFields = []string{
		"key", "value", "rate_limit", "descriptors", "metadata",
		"shadow_mode", "quota_mode", "detailed_metric", "value_to_metric", "share_threshold",
	}
	limitFields    = []string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}
	replacesFields = []string{"name"}
	knownFields    = slices.Compact(slices.Sorted(slices.Values(slices.Concat(fileFields, descriptorFields, limitFields))))
)

// textFile is a YAML file that has been read.
type textFile struct{ path, text string }

// parseAll makes YAML files a configuration. It logs what they have that is accepted and has no effect.
func parseAll(texts []textFile, merge bool, log *slog.Logger) (*config.Config, error) {
	p := parser{log: log, values: maxValues}
	files := make([]config.File, len(texts))
	for i, t := range texts {
		var err error
		if files[i], err = p.parse(t); err != nil {
			return nil, fmt.Errorf("%s: %w", t.path, err)
		}
	}
	return config.New(files, merge)
}

// parser reads the files of one load.
type parser struct {
	log      *slog.Logger
	path     string // of the file being read
	values   valueBudget
	warnings int
}

func (p *parser) warn(line int, format string, args ...any) {
	p.warnings++
	if p.warnings <= maxWarnings {
		p.log.Warn("a rules file may not mean what it says", "file", p.path, "line", line, "cause", fmt.Sprintf(format, args...))
	}
}

func (p *parser) parse(t textFile) (config.File, error) {
	p.path = t.path
	file := config.File{Name: t.path}
	root, err := p.firstDocument(t.text)
	if err != nil {
		return file, err
	}
	if err := p.values.spend(root, 0); err != nil {
		return file, err
	}
	if err := checkNames(root); err != nil {
		return file, err
	}
	err = p.eachField(root, "at the top of the file", fileFields, func(f field) (err error) {
		switch f.name() {
		case "domain":
			file.Domain, err = f.text()
		case "descriptors":
			file.Descriptors, err = p.descriptors(f)
		}
		return err
	})
	return file, err
}

// checkNames refuses a field that no level of a file has, and a list of anything but mappings.
// Like Envoy's service, it passes over metadata, and over a value that a later one overrides.
func checkNames(n *yaml.Node) error {
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			if target(item).Kind != yaml.MappingNode {
				return errorAt(item, `an item of a list must be a mapping, such as "key: user" or "name: default", not %s`, describe(target(item)))
			}
			if err := checkNames(target(item)); err != nil {
				return err
			}
		}
		return nil
	}
	fields, err := fieldsOf(n)
	if err != nil {
		return err
	}
	for i, f := range fields {
		if !slices.Contains(knownFields, f.name()) {
			return errorAt(f.key, "unknown field %.60q; the fields are %s", f.name(), strings.Join(knownFields, ", "))
		}
		if _, overridden := overrider(fields, i); overridden || f.name() == "metadata" {
			continue
		}
		if err := checkNames(f.value); err != nil {
			return err
		}
	}
	return nil
}

// overrider returns the next field with the name of fields[i].
func overrider(fields []field, i int) (later field, ok bool) {
	for _, later := range fields[i+1:] {
		if later.name() == fields[i].name() {
			return later, true
		}
	}
	return field{}, false
}

// eachField calls read for those fields of a mapping that belong there, and warns of the others.
func (p *parser) eachField(mapping *yaml.Node, where string, belong []string, read func(field) error) error {
	if mapping.Kind != yaml.MappingNode {
		return errorAt(mapping, "there must be a mapping %s, not %s", where, describe(mapping))
	}
	fields, err := fieldsOf(mapping)
	if err != nil {
		return err
	}
	for i, f := range fields {
		if !slices.Contains(belong, f.name()) {
			p.warn(f.key.Line, "%.60q has no effect %s", f.name(), where)
			continue
		}
		switch later, overridden := overrider(fields, i); {
		case !overridden || f.merged:
		case later.merged:
			p.warn(f.key.Line, "%q is overridden by the << below it; put the << first", f.name())
		default:
			p.warn(f.key.Line, "%q is given again on line %d, which overrides it", f.name(), later.key.Line)
		}
		if err := read(f); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) descriptors(list field) ([]config.Descriptor, error) {
	items, err := list.items()
	if err != nil {
		return nil, err
	}
	descriptors := make([]config.Descriptor, len(items))
	for i, item := range items {
		if descriptors[i], err = p.descriptor(item); err != nil {
			return nil, err
		}
	}
	return descriptors, nil
}

func (p *parser) descriptor(item *yaml.Node) (d config.Descriptor, err error) {
	d.Line = item.Line
	err = p.eachField(target(item), "in a descriptor", descriptorFields, func(f field) (err error) {
		switch f.name() {
		case "key":
			d.Key, err = f.text()
		case "value":
			d.Value, err = f.text()
		case "rate_limit":
			d.RateLimit, err = p.rateLimit(d.RateLimit, f)
		case "descriptors":
			d.Descriptors, err = p.descriptors(f)
		case "metadata":
			d.Metadata, err = addMetadata(d.Metadata, f)
		case "shadow_mode":
			d.ShadowMode, err = f.flag()
		case "quota_mode":
			d.QuotaMode, err = f.flag()
		case "detailed_metric":
			d.DetailedMetric, err = f.flag()
		case "value_to_metric":
			d.ValueToMetric, err = f.flag()
		case "share_threshold":
			d.ShareThreshold, err = f.flag()
		}
		return err
	})
	return d, err
}

// rateLimit reads a rate_limit over the one that the descriptor already has, if any. So after a
// merge, it needs only the fields that differ.
func (p *parser) rateLimit(limit *config.RateLimit, from field) (*config.RateLimit, error) {
	if isNull(from.value) {
		return nil, nil
	}
	if limit == nil {
		limit = new(config.RateLimit)
	}
	return limit, p.eachField(from.value, "in rate_limit", limitFields, func(f field) (err error) {
		switch f.name() {
		case "unit":
			limit.Unit, err = f.text()
		case "requests_per_unit":
			limit.RequestsPerUnit, err = f.count()
			if limit.RequestsPerUnit > 7 && strings.HasPrefix(f.value.Value, "0") {
				p.warn(f.key.Line, "%.60q starts with 0, and so means %d", f.value.Value, limit.RequestsPerUnit)
			}
		case "unlimited":
			limit.Unlimited, err = f.flag()
		case "name":
			limit.Name, err = f.text()
		case "replaces":
			limit.Replaces, err = p.replaces(f)
		}
		return err
	})
}

func (p *parser) replaces(list field) ([]string, error) {
	items, err := list.items()
	if err != nil {
		return nil, err
	}
	names := make([]string, len(items))
	for i, item := range items {
		err := p.eachField(target(item), "in an item of replaces", replacesFields, func(f field) (err error) {
			names[i], err = f.text()
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}
