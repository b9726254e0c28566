// The first instructions after reset, and the firmware's side of the mailbox.
// They are plain RV32I with no control register, so that any core gets as far as saying that it has trapped.
    .option norvc

// The mailbox's words, as in `Mailbox` of firmware.py.
    .equ COUNT, 0
    .equ STATUS, 4
    .equ BOOTS, 8

    .section .start, "ax"
    .globl _start, count
_start:
    la sp, mailbox          // The stack lies below it.
    lw t0, BOOTS(sp)
    addi t1, t0, 1
    sw t1, BOOTS(sp)
    bnez t0, 1f
    call main
    sw a0, STATUS(sp)
1:  call count
2:  j 2b

count:
    la t0, mailbox
    lw t1, COUNT(t0)
    addi t1, t1, 1
    sw t1, COUNT(t0)
    ret
