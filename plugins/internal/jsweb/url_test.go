package jsweb

import (
	"errors"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

func texts(values ...string) quickjs.Value {
	list := quickjs.List()
	for _, value := range values {
		list.List = append(list.List, quickjs.String(value))
	}
	return list
}

// Each of the refused URLs would keep the parser busy for seconds.
func TestOnlyURLsThatAreSlowToParseAreRefused(t *testing.T) {
	t.Parallel()
	long := func(unit string) string { return strings.Repeat(unit, 60_000/len(unit)) }
	for _, slow := range []string{
		"http://" + long("@") + "h", "http:" + long("@") + "h", "//" + long("é") + "@h", "x://a\\" + long("é"),
		"http:/\t/" + long("@") + "h", "data://" + long("é"), "file:///" + long("a/"), "file:" + long(`a\`), "x:" + long("a") + long("a"),
	} {
		for _, arguments := range []quickjs.Value{texts(slow, "http://base"), texts("a", slow)} {
			if _, err := ParseURL(arguments); !errors.Is(err, errLongURL) {
				t.Errorf("%.20q: got %v", slow, err)
			}
		}
	}
	for part, slow := range map[string]string{"host": long("é"), "hostname": long("é"), "pathname": long("a/"), "hash": long("a") + long("a")} {
		if _, err := ChangeURL(texts("x://h/", part, slow)); !errors.Is(err, errLongURL) {
			t.Errorf("%s: got %v", part, err)
		}
	}

	for _, quick := range []string{"http://h/image/" + long("a"), "http://h/?" + long("a=b&"), "data:image/png;base64," + long("AAA/")} {
		if parts, err := ParseURL(texts(quick)); err != nil || parts.At(0).String() != quick {
			t.Errorf("%.20q: got %.20q and %v", quick, parts.At(0), err)
		}
	}
	if parts, err := ChangeURL(texts("http://h/", "search", long("a"))); err != nil || parts.At(0).String() != "http://h/?"+long("a") {
		t.Errorf("a long query: got %.20q and %v", parts.At(0), err)
	}
}
