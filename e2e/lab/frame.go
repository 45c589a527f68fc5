package lab

// SendFrame sends frames as they are.
func (vm *VM) SendFrame(frames ...[]byte) {
	for _, frame := range frames {
		_, _ = vm.tap.Write(frame) // A frame that is not sent is a frame that does not arrive.
	}
}
