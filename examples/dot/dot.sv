// Dot products of a stored vector with rows of weights, four bytes at a time, behind APB registers.
//
//   0x0  SETUP    write: {signed weights, signed data, weights' zero point, data's zero point}; restarts
//   0x4  VECTOR   write: the next four bytes of the vector
//   0x8  WEIGHTS  write: the next four weights, whose products are added to the sum
//   0xc  SUM      read: the sum; the next row then begins
module dot #(
    parameter int WORDS = 512
) (
    input  logic        pclk,
    input  logic        presetn,
    input  logic        psel,
    input  logic        penable,
    input  logic        pwrite,
    input  logic [ 3:0] paddr,
    input  logic [31:0] pwdata,
    output logic [31:0] prdata,
    output logic        pready,
    output logic        pslverr
);
  localparam logic [3:0] Setup = 4'h0, Vector = 4'h4, Weights = 4'h8, Sum = 4'hc;

  typedef struct packed {
    logic       signed_weights;
    logic       signed_data;
    logic [7:0] weight_zero_point;
    logic [7:0] data_zero_point;
  } setup_t;

  setup_t setup_q;
  logic [31:0] vector[WORDS];
  logic [31:0] data_q, sum_q;
  logic [$clog2(WORDS)-1:0] filled_q, used_q;

  logic access;
  assign access = psel && penable;
  assign pready = 1'b1;
  assign pslverr = access && (paddr[1:0] != 0 || pwrite == (paddr == Sum));
  assign prdata = sum_q;

  function automatic logic signed [8:0] centred(logic [7:0] level, logic [7:0] zero_point, logic is_signed);
    return {is_signed && level[7], level} - {is_signed && zero_point[7], zero_point};
  endfunction

  function automatic logic signed [31:0] products(logic [31:0] data, logic [31:0] weights);
    products = 0;
    for (int i = 0; i < 4; i++) begin
      products += 32'(centred(data[8*i+:8], setup_q.data_zero_point, setup_q.signed_data))
          * 32'(centred(weights[8*i+:8], setup_q.weight_zero_point, setup_q.signed_weights));
    end
  endfunction

  // No reset: SETUP gives every register its first value.
  always_ff @(posedge pclk) begin
    data_q <= vector[used_q];  // An access takes two cycles, so this is ready for the next.
    if (presetn && access && !pslverr) begin
      unique case (paddr)
        Setup: begin
          setup_q <= pwdata[17:0];
          filled_q <= '0;
          used_q <= '0;
          sum_q <= '0;
        end
        Vector: begin
          vector[filled_q] <= pwdata;
          filled_q <= filled_q + 1'b1;
        end
        Weights: begin
          sum_q  <= sum_q + products(data_q, pwdata);
          used_q <= used_q + 1'b1;
        end
        default: {sum_q, used_q} <= '0;
      endcase
    end
  end
endmodule
