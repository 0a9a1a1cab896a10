package main

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

const maxAnswerTokens = 500

// A gateway streams completions from the first healthy provider.
type gateway struct {
	client    openai.Client
	providers *balance.Balancer[string]
	tokens    *ratelimit.Limiter
	policies  *resilience.Pipeline
}

func newGateway(urls []string, firstToken, idle time.Duration, logger *slog.Logger) *gateway {
	g := &gateway{
		client:    openai.NewClient(option.WithMaxRetries(0)), // or its retries multiply ours
		providers: balance.New(urls, balance.WithFailover()),
		tokens:    ratelimit.New(5_000, 20_000),
	}
	g.policies = standard.New("model", 30*time.Second, resilience.WithLogger(logger), resilience.WithPolicies(
		ratelimit.New(50, 50), // requests a second
		g.tokens,
		g.providers,
		timeout.New(firstToken, timeout.WithIdle(idle)), // for each attempt
	))
	return g
}

func (g *gateway) complete(ctx context.Context, prompt string) iter.Seq2[string, error] {
	ctx = g.tokens.Weigh(ctx, len(prompt)/4+maxAnswerTokens) // a guess, settled below
	return resilience.Stream(ctx, func(ctx context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			stream := g.client.Chat.Completions.NewStreaming(ctx, request(prompt), option.WithBaseURL(g.providers.Endpoint(ctx)))
			defer stream.Close()
			for stream.Next() {
				chunk := stream.Current()
				if used := chunk.Usage.TotalTokens; used > 0 {
					g.tokens.Settle(ctx, int(used))
				}
				if text := textOf(chunk); text != "" && !yield(text, nil) {
					return
				}
			}
			if refusal, ok := errors.AsType[*openai.Error](stream.Err()); ok {
				yield("", resiliencehttp.MarkStatus(refusal, refusal.StatusCode, refusal.Response.Header, true))
			} else if stream.Err() != nil {
				yield("", stream.Err())
			}
		}
	}, g.policies)
}

func request(prompt string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model:               "stand-in",
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		MaxCompletionTokens: openai.Int(maxAnswerTokens),
		StreamOptions:       openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}
}

// textOf is empty for the chunks that carry only the role or the usage.
func textOf(chunk openai.ChatCompletionChunk) string {
	if len(chunk.Choices) == 0 {
		return ""
	}
	return chunk.Choices[0].Delta.Content
}
