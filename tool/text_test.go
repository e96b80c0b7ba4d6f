package tool

import "testing"

func FuzzOneTextReadsAsAnyOther(f *testing.F) {
	for _, middle := range []string{
		`"plain"`, `""`, `"`, `"é\n\u00e9\"\\"`, "\"\xff\"", "\"a\tb\"", `"a\"`, `null`, `7`,
		`"a"},{"type":"text","text":"b"`, `"a","text":"b"`, `"a"}],"x":[{"y":"z"`,
	} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		result := Result{JSON: []byte(textStart + middle + "}]}")}
		if got, want := result.Text(), allTexts(result.JSON); got != want {
			t.Errorf("%s reads as %q, and should as %q", result.JSON, got, want)
		}
	})
}
