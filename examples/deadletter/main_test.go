package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestAPoisonRecordIsRetriedAndThenSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out))
		require.Equal(t, `charged 10
charged 20
attempt 1 at offset 2 failed
attempt 2 at offset 2 failed
attempt 3 at offset 2 failed
charged 40
dead letter "thirty" from payments-0@2: the amount is not a number
`, out.String())
	})
}
