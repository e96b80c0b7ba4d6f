// Package tokens counts what calls to models use, and keeps each identity within its budgets.
// A [Usage] is one call's count, and a [Ledger] stores the sums. It also stores the [Bucket] of
// each rate that must outlast the node.
package tokens

import (
	"encoding/json"

	"github.com/meshlite/meshlite/internal/rawjson"
)

const (
	// MetaKey is the member of a result's _meta that holds its Usage.
	MetaKey = "meshlite/tokens"

	// MaxCount bounds each count of one call. It is far above any model's context, and keeps
	// a false report from overflowing a sum.
	MaxCount = 1<<26 - 1

	// DefaultMaxOutput bounds a reply if neither the call nor its model's settings do.
	DefaultMaxOutput = 4096

	// These are rough figures, for when no model has counted.
	bytesPerToken  = 4
	tokensPerMedia = 1600

	maxDepth = 1000
)

// Usage is the tokens of one call. Input includes those that were read from a provider's cache.
type Usage struct {
	Input  int `json:"input"`
	Output int `json:"output"`
}

// Total returns the tokens that count against a budget.
func (u Usage) Total() int64 { return int64(u.Input) + int64(u.Output) }

// Clamp returns the usage with each count from 0 to MaxCount.
func (u Usage) Clamp() Usage {
	return Usage{Input: min(max(u.Input, 0), MaxCount), Output: min(max(u.Output, 0), MaxCount)}
}

// Reported returns the usage that a model's result gives, or false if it gives none.
func Reported(result []byte) (Usage, bool) {
	var usage Usage
	report := rawjson.Get(rawjson.Get(result, "_meta"), MetaKey)
	if err := json.Unmarshal(report, &usage); err != nil {
		return Usage{}, false
	}
	return usage.Clamp(), true
}

// InText guesses the tokens in so many bytes of text.
func InText(size int) int { return (size + bytesPerToken - 1) / bytesPerToken }

// Estimate guesses the most that a call with these arguments will use.
func Estimate(arguments []byte) Usage {
	var request struct {
		MaxTokens int `json:"maxTokens"`
	}
	_ = json.Unmarshal(arguments, &request) // The model refuses arguments that are wrong.
	usage := Usage{Input: InText(len(arguments)), Output: request.MaxTokens}
	if usage.Output <= 0 {
		usage.Output = DefaultMaxOutput
	}
	forEach(rawjson.Get(arguments, "messages"), func(message []byte) {
		forEach(rawjson.Get(message, "content"), func(block []byte) {
			usage.Input -= mediaDiscount(block)
			forEach(rawjson.Get(block, "content"), func(inner []byte) {
				usage.Input -= mediaDiscount(inner)
			})
		})
	})
	return usage.Clamp()
}

// forEach visits a value, or each of its elements if it is a list.
func forEach(content []byte, visit func(value []byte)) {
	switch {
	case len(content) == 0:
	case content[0] == '[':
		_ = rawjson.Elements(content, maxDepth, visit) // What is not visited gets no discount.
	default:
		visit(content)
	}
}

// mediaDiscount is how much less an image or a sound costs than text of its size.
func mediaDiscount(block []byte) int {
	return max(InText(len(rawjson.Get(block, "data")))-tokensPerMedia, 0)
}
