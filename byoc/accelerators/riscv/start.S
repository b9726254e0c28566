# The first instructions after reset. They use no control register, since a small core may have none.
    .section .start, "ax"
    .globl _start
_start:
    la sp, stack_top
    call main
1:  j 1b
