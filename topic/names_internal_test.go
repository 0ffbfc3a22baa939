package topic

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWindowsDeviceNames(t *testing.T) {
	for name, isDevice := range map[string]bool{
		"con": true, "NUL": true, "Aux.events": true, "prn.": true, "com1": true, "lpt9.a.b": true,
		"console": false, "con-1": false, "null": false, "com10": false, "my.con": false, "aux_events": false,
	} {
		require.Equal(t, isDevice, deviceName.MatchString(name), name)
		if err := checkName(name); isDevice && runtime.GOOS == "windows" {
			require.ErrorIs(t, err, ErrName, name)
			require.ErrorContains(t, err, "device", name)
		} else {
			require.NoError(t, err, name)
		}
	}
}
