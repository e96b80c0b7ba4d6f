package configfile

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tailscale/hujson"

	"github.com/meshlite/meshlite/tool"
)

// scalar reads every kind of single value from its text, so that a number may stand
// where text is wanted, and a variable where a number is.
func (d *decoder) scalar(value hujson.Value, target reflect.Value, at place) {
	if _, ok := value.Value.(hujson.Literal); !ok {
		d.mismatch(value, at, wanted(target.Type()))
		return
	}
	text, ok := d.text(value, at)
	if !ok {
		return
	}
	if at.path {
		text = d.file.Path(text)
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && number != 0 && target.Type() == durationType {
		text = d.withUnit(value, number, at)
	}
	if err := set(target, text); err != nil {
		d.fail(value, "%s must be %s", at.name, wanted(target.Type()))
	}
}

// withUnit reads a time without a unit. Some clients count seconds, up to an hour, and
// others milliseconds; a wrong guess here only makes a timeout longer.
func (d *decoder) withUnit(value hujson.Value, number float64, at place) string {
	text := strconv.FormatFloat(number, 'f', -1, 64) + "s"
	if number > 3600 {
		text = strings.TrimSuffix(text, "s") + "ms"
	}
	d.file.warn(value.StartOffset, "%s has no unit, and was read as %q", at.name, text)
	return text
}

// Path makes a relative path start at the file's folder. It leaves "" and URLs alone.
func (f *File) Path(path string) string {
	if path == "" || filepath.IsAbs(path) || strings.Contains(path, "://") {
		return path
	}
	return filepath.Join(f.Dir, path)
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	sizeType     = reflect.TypeFor[tool.Size]()
)

func wanted(t reflect.Type) string {
	switch {
	case t == durationType:
		return `a length of time, such as "30s" or "5m"`
	case t == sizeType:
		return `a size, such as "64MiB"`
	case t.Kind() == reflect.String:
		return "text"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Float64:
		return "a number"
	default:
		return "a whole number"
	}
}

func set(target reflect.Value, text string) (err error) {
	var parsed any
	switch trimmed := strings.TrimSpace(text); {
	case target.Kind() == reflect.String:
		parsed = text
	case target.Type() == durationType:
		parsed, err = ParseDuration(trimmed)
	case target.Type() == sizeType:
		parsed, err = ParseSize(trimmed)
	case target.Kind() == reflect.Bool:
		parsed, err = strconv.ParseBool(trimmed)
	case target.CanFloat():
		parsed, err = strconv.ParseFloat(trimmed, target.Type().Bits())
	case target.CanInt():
		parsed, err = strconv.ParseInt(strings.TrimSuffix(trimmed, ".0"), 10, target.Type().Bits())
	case target.CanUint():
		parsed, err = strconv.ParseUint(strings.TrimSuffix(trimmed, ".0"), 10, target.Type().Bits())
	default:
		err = errors.ErrUnsupported
	}
	if err == nil {
		target.Set(reflect.ValueOf(parsed).Convert(target.Type()))
	}
	return err
}

// ParseDuration reads what [time.ParseDuration] reads, and days, as in "7d" or "1d12h".
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ReplaceAll(text, " ", "")
	parts := daysSyntax.FindStringSubmatch(text)
	if parts == nil {
		return time.ParseDuration(text)
	}
	hours, errDays := time.ParseDuration(parts[1] + "h")
	rest, errRest := time.ParseDuration(cmp.Or(parts[2], "0s"))
	if errDays != nil || errRest != nil || hours > (math.MaxInt64-rest)/24 {
		return 0, errors.New(`not a length of time such as "1d12h"`)
	}
	return 24*hours + rest, nil
}

var daysSyntax = regexp.MustCompile(`^([\d.]+)d(\d.*)?$`)

var sizeSyntax = regexp.MustCompile(`^(-?\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?$`)

// ParseSize reads a number of bytes, with or without a unit such as "MiB" or "MB".
func ParseSize(text string) (tool.Size, error) {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(text))
	// With no unit, "1.000" is more likely a thousand bytes than one.
	if parts == nil || parts[2] == "" && strings.Contains(strings.TrimSuffix(parts[1], ".0"), ".") {
		return 0, errors.New(`not a size such as "64MiB"`)
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // too large a number is infinite
	if unit := parts[2]; unit != "" {
		base := 1000.0
		if parts[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("kmgt", unit)))
	}
	if math.Abs(size) >= math.MaxInt64 {
		return 0, errors.New("the size is too large")
	}
	return tool.Size(size), nil
}
